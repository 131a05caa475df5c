"""The tool `llm`: one request to a model, with no tools, from inside a program."""

import asyncio
import itertools
import weakref
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ptc.agent.agent import Agent, wait_before_retry
from ptc.agent.models import Listener, Model, ModelError, provider_of
from ptc.agent.models import model as named_model
from ptc.agent.schemas import ATTEMPTS, ask_again, ask_for_json, check_schema, parse_reply
from ptc.agent.turn import Stopped
from ptc.builtin.define import define
from ptc.config.settings import Settings
from ptc.errors import SettingsError, ToolError
from ptc.log.events import LlmReplied, Replied, UserMessage
from ptc.log.ids import run_id_of
from ptc.log.messages import Request
from ptc.tools import Context, Publish, Schema

MAX_CALLS = 500
TIMEOUT_SECONDS = 300

_UNFINISHED = {
    "refusal": "the model refused",
    "length": "the reply was cut off at the model's limit of tokens",
}


class Llm:
    """A source with the one tool `llm`.

    `model` is a model or its name, as in `"anthropic:claude-haiku-4-5"`. Without one, the tool asks the model of
    the agent that is at work. `max_calls` is for one run, and `timeout` for one call with its retries.
    """

    name = "llm"

    def __init__(
        self,
        model: Model | str | None = None,
        *,
        max_calls: int = MAX_CALLS,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        if min(max_calls, timeout) <= 0:
            raise SettingsError("max_calls and timeout of llm must be above zero")
        self._model = named_model(model) if isinstance(model, str) else model
        self._max_calls, self._timeout = max_calls, timeout
        self._calls: weakref.WeakKeyDictionary[object, Counter[str]] = weakref.WeakKeyDictionary()
        """By session, the number of calls of each run."""
        self.secrets: Mapping[str, str] = getattr(self._model, "secrets", {})

    async def open(self, publish: Publish) -> None:
        # It changes nothing, so its calls may overlap. But each costs money, so none is made on a guess.
        publish([define(self.llm, read_only=True, look_ahead=False, timeout=self._timeout)])

    async def close(self) -> None:
        """Each request has ended with its call."""

    async def llm(self, ctx: Context, prompt: str, schema: Schema | None = None) -> Any:
        """Have a model judge or sum up data for you. It sees only `prompt`. Returns text, or JSON of `schema`."""
        agent = Agent.above(ctx.session)
        if not (model := self._model or (agent and agent.model)):
            raise ToolError("llm has no model here; name one with --llm, or as ptc.Llm(model)")
        if not prompt.strip():
            raise ToolError("the prompt is empty", code="INVALID_ARGUMENTS")
        if schema is not None:
            check_schema("schema", schema)
            prompt += ask_for_json(schema)
        self._count(ctx)
        correction = ""
        for _ in range(ATTEMPTS):
            reply = await _ask(ctx, agent, model, prompt, correction)
            if reply.stop in _UNFINISHED:
                raise ToolError(_UNFINISHED[reply.stop])
            if schema is None:
                return reply.text
            value, problem = parse_reply(reply.text, schema)
            if not problem:
                return value
            correction = f"\n\nYour earlier reply was:\n{reply.text}\n\n{ask_again(problem)}"
        raise ToolError(f"the model's reply does not fit the schema: {problem}")

    def _count(self, ctx: Context) -> None:
        counts = self._calls.setdefault(ctx.session, Counter())
        run = run_id_of(ctx.call_id)
        counts[run] += 1
        if counts[run] > self._max_calls:
            raise ToolError(
                f"a program may call llm at most {self._max_calls:,} times; put more in each prompt"
            )


async def _ask(ctx: Context, agent: Agent | None, model: Model, prompt: str, correction: str) -> Replied:
    """Send one request, with retries. The prompt is in the log already, as the call's argument."""
    text = ctx.session.journal.redactor.text(prompt + correction)
    request = Request(model.name, dict(model.options), "", [], [UserMessage(text)])
    try:
        for attempt in itertools.count():
            if agent:
                agent.check_budget()
            try:
                reply = await model.reply(request, Listener())
                break
            except ModelError as error:
                await asyncio.sleep(wait_before_retry(error, attempt))
    except (ModelError, Stopped) as error:
        raise ToolError(str(error)) from None
    ctx.session.record(
        LlmReplied(ctx.call_id, model.name, reply.usage, correction, getattr(model, "server", ""))
    )
    if agent:
        agent.charge(reply)
    return reply


def from_settings(
    settings: Settings,
    name: str | None = None,
    base_url: str | None = None,
    key_variable: str | None = None,
    options: Mapping[str, Any] = {},
    max_calls: int = MAX_CALLS,
    timeout: float = TIMEOUT_SECONDS,
) -> list[Llm]:
    """The settings row `llm`. Without a `name` it is only for the programs of an agent, whose model it asks."""
    if name is None:
        if base_url or key_variable or options:
            raise SettingsError("a server, key or options for llm need its model too; give --llm or `name`")
        wanted = settings.agent and settings.rows["surface"].get("presentation") != "native"
        return [Llm(max_calls=max_calls, timeout=timeout)] if wanted else []
    # Data that is meant for the agent's own server must not go to the provider's instead.
    agents = settings.rows["model"].expanded_options()
    if not base_url and provider_of(name) == provider_of(agents.get("name") or ""):
        base_url, key_variable = agents.get("base_url"), key_variable or agents.get("key_variable")
    return [Llm(named_model(name, base_url, key_variable, options), max_calls=max_calls, timeout=timeout)]
