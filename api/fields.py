"""The parts that request bodies are made of. Types are strict: "5" is not a number, nor 1 a truth value."""

from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from engines import Message

MAX_TOKENS = 2**31 - 1


class Body(BaseModel):
    """A null field counts as left out, and an unknown one is ignored."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, sent: Any) -> Any:
        return {name: value for name, value in sent.items() if value is not None} if isinstance(sent, dict) else sent


def expecting(description: str) -> WrapValidator:
    """One message for a union, in place of one for each of its members."""

    def check(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"Input should be {description}") from None

    return WrapValidator(check)


#: Sliders give 40.0 for 40. It goes after a field's bounds, which would otherwise be lost from /openapi.json.
WHOLE = BeforeValidator(lambda value: int(value) if isinstance(value, float) and value.is_integer() else value)
FAIL_FAST = Field(fail_fast=True)  # or a million bad items would make a million errors
EXAMPLE = Field(examples=["Once upon a time"])

TokenIds = Annotated[list[int], FAIL_FAST]
TokenCount = Annotated[int, Field(ge=1, le=MAX_TOKENS), WHOLE]
Temperature = Annotated[float, Field(ge=0, le=100)]
Share = Annotated[float, Field(ge=0, le=1)]
TopK = Annotated[int, Field(ge=-1, le=MAX_TOKENS, description="0 and -1 turn it off."), WHOLE]
RepetitionPenalty = Annotated[float, Field(ge=0.01, le=100)]


class TextPart(Body):
    type: Literal["text"]
    text: str


def _joined_parts(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    for part in content:
        if isinstance(part, dict) and (kind := part.get("type", "text")) != "text":
            raise ValueError(f"These models read only text, so a part of type {kind!r:.40} is not supported")
        if not isinstance(part, dict) or not isinstance(part.get("text"), str):
            raise ValueError('Each part should be like {"type": "text", "text": "Hello"}')
    return "\n".join(part["text"] for part in content)


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, BeforeValidator(_joined_parts, json_schema_input_type=str | list[TextPart]), EXAMPLE]

    @model_validator(mode="before")
    @classmethod
    def _without_tools(cls, sent: Any) -> Any:
        if not isinstance(sent, dict):
            return sent
        if sent.get("role") in ("tool", "function") or sent.get("tool_calls") or sent.get("function_call"):
            raise ValueError("Tool calls and their results are not supported")
        silent = sent.get("role") == "assistant" and sent.get("content") is None
        return {**sent, "content": ""} if silent else sent

    def plain(self) -> Message:
        return {"role": self.role, "content": self.content}


Conversation = Annotated[
    list[ChatMessage], Field(min_length=1, examples=[[{"role": "user", "content": "Hello!"}]]), FAIL_FAST
]
