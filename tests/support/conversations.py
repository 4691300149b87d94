"""Scripted players for `tasks.collab`. Each reply depends on its prompt alone, as a greedy model's does."""

import hashlib
import json
import re
from dataclasses import dataclass, field

from evalfleet.errors import ContextOverflow
from evalfleet.models import Generation
from evalfleet.task import Context
from judge.graders import make_grader
from tasks.collab import Collab
from tasks.collab.options import CollabOptions
from tests.support.api_server import last_number_judge


def text_of(messages):
    return "\n".join(message["content"] for message in messages)


def write_inputs(folder, profiles=2, problems=6):
    """Marked, so that a test can tell where each piece of text has travelled."""
    rows = {
        "profiles.jsonl": [
            {
                "persona": f"PERSONA-{i}",
                "preferences": [f"SECRET-{i}", {"condition": "always", "action": f"answer in style-{i}"}],
            }
            for i in range(profiles)
        ],
        "sums.jsonl": [
            {"problem": f"PROBLEM-{i}: add {70_000 + i} and 11.", "solution": rf"\boxed{{{70_011 + i}}}"}
            for i in range(problems)
        ],
    }
    for name, lines in rows.items():
        (folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    return folder / "profiles.jsonl", folder / "sums.jsonl"


def user_turn(response="Go on.", draft="", enforce=False, end=False):
    return json.dumps(
        {
            "reasoning": "PRIVATE",
            "enforce_preferences": enforce,
            "draft_answer": draft,
            "should_terminate": end,
            "response": response,
        }
    )


def play_user(messages):
    """Starts vague, insists on its style, gives the numbers, and ends with the agent's sum."""
    style = re.search(r"style-\d+", messages[0]["content"])[0]
    heard = messages[-1]["content"]
    if len(messages) == 2:
        return user_turn("I need help with a sum.")
    if style not in heard:
        return user_turn(f"I prefer {style}.", enforce=True)
    if total := re.search(r"It is (\d+)", heard):
        return user_turn("Thanks!", draft=total[1], end=True)
    return user_turn("Okay, " + re.search(r"add \d+ and \d+", messages[0]["content"])[0])


def play_agent(messages):
    """Uses every style that its prompt mentions, and signs with a hash of that prompt."""
    seen = text_of(messages)
    styles = " ".join(sorted(set(re.findall(r"style-\d+", seen))))
    signature = (
        hashlib.sha256(seen.encode()).hexdigest()[:8].translate(str.maketrans("0123456789", "ghijklmnop"))
    )
    if messages[0]["role"] != "system":
        return f"- Use {styles} ({signature})"
    numbers = re.search(r"add (\d+) and (\d+)", messages[-1]["content"])
    reply = f"It is {int(numbers[1]) + int(numbers[2])}." if numbers else "Which numbers?"
    return f"{styles} {reply} ({signature})"


def play_labeller(messages):
    follow_up = text_of(messages).partition("<next-message-")[2].partition("</next-message-")[0]
    label = (
        "restated_constraint" if "prefer" in follow_up else "praise" if "Thanks" in follow_up else "progress"
    )
    return json.dumps({"label": label, "confidence": 0.9})


def play_any_role(body):
    """For a server: tells the role by the schema that is asked for."""
    fields = body.get("response_format", {}).get("json_schema", {}).get("schema", {}).get("properties", {})
    if "verdict" in fields:
        return last_number_judge(body)
    player = play_user if "draft_answer" in fields else play_labeller if "label" in fields else play_agent
    return player(body["messages"])


@dataclass
class Player:
    """A `Model` in this process. `play` returns text or a `Generation`."""

    play: object
    context_characters: float = float("inf")
    requests: list = field(default_factory=list)

    async def generate(self, request):
        if len(text_of(request.prompt)) > self.context_characters:
            raise ContextOverflow("too long")
        self.requests.append(request)
        reply = self.play(request.prompt)
        return reply if isinstance(reply, Generation) else Generation(reply, "stop", 10, 2)


def in_order(*replies):
    remaining = iter(replies)
    return Player(lambda _: next(remaining))


class Stage:
    """Runs the task's sessions as a worker does, without Ray."""

    def __init__(self, folder, **options):
        profiles, problems = write_inputs(folder)
        defaults = {
            "profile_path": profiles,
            "datasets": [str(problems)],
            "n_sessions": 2,
            "grader": "number",
        }
        self.task = Collab(CollabOptions(**defaults | options))
        self.samples = list(self.task.load())
        self.agent, self.user, self.judge = Player(play_agent), Player(play_user), Player(play_labeller)

    def context(self, previous=None):
        models = {"model": self.agent, "user": self.user, "judge": self.judge}
        return Context(
            models=models, grader=make_grader("number"), sampling=self.task.sampling(), previous=previous
        )

    async def solve(self, index=0, previous=None):
        return await self.task.solve(self.samples[index], self.context(previous))

    async def score(self, solution, index=0):
        return await self.task.score(self.samples[index], solution, self.context())

    async def solve_all(self):
        solutions, latest = {}, {}
        for index, sample in enumerate(self.samples):
            latest[sample.group] = solutions[sample.id] = await self.solve(index, latest.get(sample.group))
        return solutions
