"""The job in pydantic-evals with the openai SDK. Arguments: CSV file, base URL, calls in flight, `judged`."""

import csv
import json
import sys
from dataclasses import dataclass

from openai import AsyncOpenAI
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected, Evaluator, EvaluatorContext

file, url, concurrency, *judged = sys.argv[1:]
client = AsyncOpenAI(base_url=url, api_key="none")


async def ask(text: str, model: str = "mock") -> str:
    reply = await client.chat.completions.create(model=model, messages=[{"role": "user", "content": text}])
    return reply.choices[0].message.content or ""


@dataclass
class Judge(Evaluator[str, str]):
    """One plain call, which costs less than LLMJudge's agent."""

    async def evaluate(self, ctx: EvaluatorContext[str, str]) -> bool:
        reply = await ask(f"Is the reply courteous?\n{ctx.inputs}\n{ctx.output}", "judge")
        return bool(json.loads(reply)["score"] >= 0.5)


with open(file, newline="") as rows:
    cases = [
        Case(name=row["reference"], inputs=row["text"], expected_output=row["expected.team"])
        for row in csv.DictReader(rows)
    ]
dataset = Dataset(name="tickets", cases=cases, evaluators=[Judge() if judged else EqualsExpected()])
report = dataset.evaluate_sync(ask, max_concurrency=int(concurrency), progress=False)
print(sum(any(result.value for result in case.assertions.values()) for case in report.cases))
