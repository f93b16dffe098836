def fits_one_sms(output, fields):
    if fields["channel"] != "sms":
        return None
    return len(output) <= 160, f"{len(output)} characters"
