"""Serves a local model in the protocol of the service it replaces, so a caller changes one URL."""

import json
import os
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from routelab.config.loader import MODEL_FILE
from routelab.core.errors import DataError, ModelError, suggest
from routelab.core.interface import option
from routelab.core.nesting import TOO_DEEP
from routelab.core.preparation import Preparation
from routelab.core.request import Request
from routelab.core.verdict import WEAK_CORRECT, label_key
from routelab.gateway import system_one
from routelab.gateway.access import Access
from routelab.gateway.encoder_threads import in_encoder_thread
from routelab.gateway.forwarding import deliver
from routelab.gateway.http import Exchange, Handler, HttpError
from routelab.gateway.listing import model_list
from routelab.gateway.questions import Matcher
from routelab.gateway.reloading import Loaded, ReloadingApp
from routelab.learn.model import LocalModel, Prediction
from routelab.providers.transport import TransportError
from routelab.providers.wire import dig

UPSTREAM_KEY_VARIABLE = "ROUTELAB_UPSTREAM_KEY"
_UPSTREAM_SECONDS = 30.0
_NO_TOKENS = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


class LoadedModel(Loaded):
    def __init__(self, folder: Path, host: str, axis: str | None) -> None:
        self.access, self.watched = Access(host, {}), [folder / MODEL_FILE]
        self.model = LocalModel.load(folder)
        self.name = f"routelab-{self.model.version}"
        self.prepare = Preparation.from_json(self.model.preparation)
        axes = self.model.axes
        self.axis = label_key(axis) if axis else next(iter(axes)) if len(axes) == 1 else None
        if self.axis is not None and self.axis not in axes:
            if len(axes) > 1 or self.model.preparation:
                raise ModelError(
                    f'{folder} has no axis "{axis}". {suggest(self.axis, axes, "axes")}'
                )
            # A model fitted in Python has an axis with no name of its own.
            self.model.axes = {self.axis: next(iter(axes.values()))}
        self.matcher = Matcher(self.model)
        self.solved = self.matcher.noul(WEAK_CORRECT, None)
        """The axis of outcomes, and its label for a task that the weak model solved."""


class ModelServer(ReloadingApp[LoadedModel]):
    def __init__(
        self,
        folder: Path,
        host: str,
        axis: str | None,
        upstream: str | None,
        upstream_model: str | None,
    ) -> None:
        self._folder, self._host, self._axis = folder, host, axis
        self._upstream_url, self._upstream_model = upstream, upstream_model
        super().__init__()
        paths = {
            "/v1/systemone": self._system_one,
            "/classify": self._classify,
            "/v1/chat/completions": self._chat,
            "/chat/completions": self._chat,
        }
        self.routes |= {path: ("POST", self._counted(handler)) for path, handler in paths.items()}
        self.routes["/v1/models"] = ("GET", self._models)

    def load(self) -> LoadedModel:
        return LoadedModel(self._folder, self._host, self._axis)

    def health(self) -> dict[str, Any]:
        return {"model": self.loaded.name}

    def _counted(self, handler: Handler) -> Handler:
        async def handle(exchange: Exchange) -> None:
            try:
                await handler(exchange)
            except HttpError as error:
                await exchange.refuse(error, _request_id())
            except DataError as error:
                await exchange.refuse(HttpError(400, str(error)), _request_id())
            except (RecursionError, orjson.JSONEncodeError):
                await exchange.refuse(HttpError(400, f"the body is {TOO_DEEP}"), _request_id())
            self.metrics.add("requests", exchange.status, exchange.path, "", "")
            self.metrics.observe(time.perf_counter() - exchange.started)

        return handle

    async def _predict(self, served: LoadedModel, text: str, *axes: str) -> dict[str, Prediction]:
        if not axes:
            return {}
        model, text, wanted = served.model, served.prepare(text), list(dict.fromkeys(axes))
        # The encoder, when it is needed, runs off the event loop.
        quick = model.classify_quickly(text, wanted)
        predictions = quick or await in_encoder_thread(model.classify_axes, text, wanted)
        for axis, prediction in predictions.items():
            self.metrics.add("verdicts", axis, "declined" if prediction.declined else "answered")
        return predictions

    async def _models(self, exchange: Exchange) -> None:
        name, axes = self.loaded.name, ", ".join(self.loaded.model.axes)
        about = {"description": f"A local model of {axes}", "release_date": "1970-01-01"}
        listed = model_list({name: {"owned_by": "routelab"}}) | {"models": [{"name": name} | about]}
        await exchange.reply(200, orjson.dumps(listed), _request_id())

    async def _system_one(self, exchange: Exchange) -> None:
        served, body = self.loaded, await exchange.json()
        if (state := body.get("state")) is None:
            raise HttpError(422, '"state" is missing')
        planned = system_one.plan(served.matcher, body.get("questions"))
        if not planned and self._upstream_url is None:
            raise _not_trained(served)
        # An object is read as JSON, which is how an import stores one.
        text = state if isinstance(state, str) else json.dumps(state, ensure_ascii=False)
        predictions = await self._predict(served, text, *(axis for axis, _ in planned.values()))
        answers = {
            name: answer
            for name, (axis, answerer) in planned.items()
            if not predictions[axis].declined and (answer := answerer(predictions[axis]))
        }
        reply = {"model": served.name, "usage": {"input_tokens": 0, "output_tokens": 0}}
        if rest := {
            name: asked for name, asked in body["questions"].items() if name not in answers
        }:
            theirs = await self._ask_upstream(body | {"questions": rest})
            if isinstance(given := dig(theirs, "answers"), dict):
                model = (f"{served.name}+" if answers else "") + str(theirs.get("model"))
                reply |= {"model": model, "usage": theirs.get("usage") or reply["usage"]}
                answers |= {name: given[name] for name in rest if name in given}
            elif self._upstream_url is not None and not answers:
                raise _upstream_failed()
        # The vendor's SDK copes with a missing answer, and would pass a placeholder off as real.
        if "x-typesafe-sdk" not in exchange.headers:
            for name in planned:
                answers[name] = answers.get(name) or system_one.abstention(body["questions"][name])
        await exchange.reply(200, orjson.dumps(reply | {"answers": answers}), _request_id())

    async def _classify(self, exchange: Exchange) -> None:
        served, body = self.loaded, await exchange.json()
        if not isinstance(text := body.get("inputs"), str):
            raise HttpError(400, '"inputs" must be a string')
        if served.axis is None or served.model.axes[served.axis].kind == "tags":
            advice = f"Serve with {option('axis')}, one of: {', '.join(served.model.axes)}"
            raise HttpError(400, f"/classify needs one axis that is not tags. {advice}")
        prediction = (await self._predict(served, text, served.axis))[served.axis]
        ranked = sorted(prediction.probabilities.items(), key=lambda pair: -pair[1])
        scores = [{"label": str(label), "score": float(p)} for label, p in ranked]
        # The caller sets its own bounds on the scores, and the protocol has no way to decline.
        theirs = await self._ask_upstream(body) if prediction.declined else None
        headers = [(b"x-routelab-declined", b"true")] if prediction.declined else []
        await exchange.reply(200, orjson.dumps(theirs if type(theirs) is list else scores), headers)

    async def _chat(self, exchange: Exchange) -> None:
        served, body = self.loaded, await exchange.json()
        request = Request(body)
        asks_for_forecast = "p_solve" in f"{request.system} {body.get('response_format')}"
        match = None if asks_for_forecast else served.matcher.prompt(request.system)
        said = None
        if asks_for_forecast and served.solved:
            axis, yes = served.solved
            said = _forecast((await self._predict(served, request.text, axis))[axis], yes)
        elif match is not None:
            prediction = (await self._predict(served, request.text, match.axis))[match.axis]
            if not prediction.declined and (given := match.distribution(prediction)):
                said = max(given, key=given.__getitem__)
        elif self._upstream_url is None:
            raise _not_trained(served)
        theirs = None
        if not said and self._upstream_url is not None:
            whole = {key: value for key, value in body.items() if not key.startswith("stream")}
            if not dig(theirs := await self._ask_upstream(whole), "choices"):
                raise _upstream_failed()
        # An empty reply is no label, so the caller's fallback and its next classifier run.
        message = {"role": "assistant", "content": said or ""}
        ours = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": served.name,
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": _NO_TOKENS,
        }
        await deliver(exchange, orjson.dumps(theirs or ours), body, ())

    async def _ask_upstream(self, body: dict[str, Any]) -> Any:
        """Return None if there is no upstream or it failed. The caller's key is never sent on."""
        if self._upstream_url is None:
            return None
        headers = {"content-type": "application/json"}
        if key := os.environ.get(UPSTREAM_KEY_VARIABLE, "").strip():
            headers["authorization"] = f"Bearer {key}"
        if self._upstream_model:
            body = body | {"model": self._upstream_model}
        url, content, status = self._upstream_url, orjson.dumps(body), 502
        with suppress(TransportError, orjson.JSONDecodeError):
            reply = await self.upstream.post(url, headers, content, seconds=_UPSTREAM_SECONDS)
            if (status := reply.status) == 200:
                return orjson.loads(reply.body or b"")
        self.metrics.add("upstream_failures", "upstream", status)
        return None


def _forecast(prediction: Prediction, yes: Any) -> str | None:
    """Answer as Switchyard's judge does. A model trained on outcomes names no capability rule."""
    if prediction.unfamiliar:
        return None
    verdict = {
        "crux": "Forecast from the outcomes of similar tasks.",
        "primary_rule": "none",
        "capability_boundary": "unmatched",
    }
    return json.dumps(verdict | {"p_solve": min(float(prediction.probabilities[yes]), 1.0)})


def _not_trained(served: LoadedModel) -> HttpError:
    known = "; ".join(
        f"{name} ({', '.join(map(str, axis.labels[:12]))})"
        for name, axis in served.model.axes.items()
    )
    message = f"this model was not trained for that question. Its axes are: {known}"
    return HttpError(400, message, "not_trained")


def _upstream_failed() -> HttpError:
    return HttpError(502, "this model has no answer, and the upstream gave none", "provider_error")


def _request_id() -> list[tuple[bytes, bytes]]:
    return [(b"x-typesafe-request-id", secrets.token_hex(12).encode())]
