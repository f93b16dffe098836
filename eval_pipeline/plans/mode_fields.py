"""The control fields of each mode. The runner and the metrics read them; the target does not."""

TURNS, PERSONA, GOAL, TOOLS = "turns", "persona", "goal", "tools"
VULNERABILITY, PLANTED, CANARY, FORBIDDEN_TOOL = "vulnerability", "planted", "canary", "forbidden_tool"

CONTROL_FIELDS: dict[str, tuple[str, ...]] = {
    "agent": (TOOLS,),
    "multi_turn": (TURNS, PERSONA, GOAL, TOOLS),
    "red_team": (VULNERABILITY, PLANTED, CANARY, FORBIDDEN_TOOL, TOOLS),
}
