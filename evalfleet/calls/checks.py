"""What can be found wrong with a server or an API before a run starts."""

import asyncio
from collections.abc import Callable
from urllib.parse import urlsplit

from evalfleet.calls.access import access_to, is_openai
from evalfleet.calls.echo import CURE, NOT_HOSTED
from evalfleet.calls.serving import OnApi, OnServer
from evalfleet.errors import BadInput, ModelError


def check_outside(choice: OnServer | OnApi, say: Callable[[str], None], *, likelihood: bool = False) -> None:
    """`likelihood`: the run will ask this model for likelihoods."""
    if isinstance(choice, OnServer):
        asyncio.run(_check_server(choice, say, likelihood))
        return
    if likelihood:
        raise BadInput(NOT_HOSTED)
    access = access_to(choice)
    if access.key and not (choice.key_is_named or is_openai(access.base_url)):
        say(
            f"Note: OPENAI_API_KEY will go to {urlsplit(access.base_url).netloc}, which is not OpenAI. Name "
            "another key's variable with --api-key-env, --judge-api-key-env or --user-api-key-env."
        )


async def _check_server(choice: OnServer, say: Callable[[str], None], likelihood: bool) -> None:
    from evalfleet.calls.server import ServerConnector

    async with ServerConnector.of(choice).connect() as server:
        await server.healthy(say)
        try:
            if likelihood:
                await server.loglikelihood("One, two,", [" three"])
        except (ModelError, BadInput) as error:
            raise BadInput(
                f"This task needs likelihoods, and {choice.base_url} does not give them with `echo` and "
                f"`logprobs` ({str(error).splitlines()[0]}). {CURE}"
            ) from None
