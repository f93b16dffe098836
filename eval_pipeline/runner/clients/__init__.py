"""One call to a target or a judge, within the limits of its endpoint."""
