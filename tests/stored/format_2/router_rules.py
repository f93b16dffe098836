TEAMS = ("billing", "technical", "sales")


def select_team(ticket_number):
    return TEAMS[ticket_number % 3]
