"""Runs with recorded outputs, and an HTML parser."""

from html.parser import HTMLParser

from tests.project import TEAM_QUESTION

URGENT_QUESTION = {"title": "Urgent", "type": "yes_no", "ask": "Is it urgent?"}


def run_recorded(project, cases, outputs, *options, questions=None, code=0, **plan):
    """Run `outputs`, one for each case, as the next version of `support`. Return the run's JSON."""
    rows = [
        {"reference": case["reference"], "output": output}
        for case, output in zip(cases, outputs, strict=True)
    ]
    name = f"answers{len(list(project.directory.glob('answers*')))}.jsonl"
    target = {"kind": "recorded", "file": project.write(name, [r for r in rows if r["output"] is not None])}
    checks = plan if "metrics" in plan else {"questions": questions or {"team": TEAM_QUESTION}} | plan
    file = project.write("plan.yaml", {"name": "support", "target": target} | checks)
    return project.json("run", file, project.write("tickets.jsonl", cases), *options, code=code)


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data
