"""Containers for validating a visitor's file. They stop at the first fault, since a million would take seconds."""

from typing import Annotated, Any, TypeVar

from pydantic import Field, StringConstraints, ValidatorFunctionWrapHandler, WrapValidator

T = TypeVar("T")


def _one_by_one(value: object, validate: ValidatorFunctionWrapHandler) -> Any:
    if not isinstance(value, dict):
        return validate(value)
    return {key: validate({key: item})[key] for key, item in value.items()}


Role = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
ListOf = Annotated[list[T], Field(fail_fast=True)]
ById = Annotated[dict[str, T], WrapValidator(_one_by_one)]
