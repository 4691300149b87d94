"""What outside models cost."""

import math

from evalfleet.calls.serving import Price

# OpenAI's list prices when these models were launched. `--price` overrides them.
_LIST_PRICES = {
    "gpt-4o": Price(2.50, 10.00),
    "gpt-4o-mini": Price(0.15, 0.60),
    "gpt-4.1": Price(2.00, 8.00),
    "gpt-4.1-mini": Price(0.40, 1.60),
    "gpt-5": Price(1.25, 10.00),
    "gpt-5-mini": Price(0.25, 2.00),
    "gpt-5-nano": Price(0.05, 0.40),
    "gpt-5.4-mini": Price(0.75, 4.50),
}


def parse_price(setting: str) -> tuple[str, Price]:
    model, _, amounts = setting.rpartition("=")
    try:
        prompt, completion = (float(amount) for amount in amounts.split(","))
    except ValueError:
        prompt = completion = math.nan
    if not (model and 0 <= prompt < math.inf and 0 <= completion < math.inf):
        raise ValueError(f"expected MODEL=PROMPT,COMPLETION in dollars per million tokens, not {setting!r}")
    return model, Price(prompt, completion)


def price_of(model: str, settings: list[str]) -> Price | None:
    return (_LIST_PRICES | dict(map(parse_price, settings))).get(model)
