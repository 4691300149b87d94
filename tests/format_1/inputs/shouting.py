from evalfleet import Request, Sample, Solution, Task, Verdict


class Shouting(Task):
    name = "shouting"

    def load(self):
        return [Sample(id=word, input=word, reference=word.upper()) for word in ("yes", "no", "maybe")]

    async def solve(self, sample, context):
        prompt = [{"role": "user", "content": sample.input}]
        generation = await context.model.generate(Request(prompt, context.sampling))
        return Solution(prompt=prompt, response=generation.text)

    async def score(self, sample, solution, context):
        return Verdict(solution.response == sample.reference, solution.response)
