"""The parameter types of tools. A model or an MCP client sees each parameter that is not `Injected`."""

from typing import Annotated

from langchain_core.tools import InjectedToolArg
from pydantic import Field, GetPydanticSchema, InstanceOf
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import core_schema

from graphs.models.cluster import Target
from graphs.ports import ReadContext
from graphs.tools.periods import MAX_SECONDS, MIN_SECONDS
from graphs.tools.text import MAX_QUESTION_LENGTH

Injected = InjectedToolArg()
InjectedContext = Annotated[
    ReadContext,
    GetPydanticSchema(lambda *_: core_schema.is_instance_schema(ReadContext)),  # its ports have no schema
    Field(exclude=True),
    Injected,
]
# Code that has already resolved a name passes the `Target`.
TargetName = Annotated[
    Annotated[str, Field(min_length=1, max_length=400)] | SkipJsonSchema[InstanceOf[Target]],
    Field(description="NAME, NAMESPACE/NAME or NAMESPACE/KIND/NAME"),
]
NamespaceName = Annotated[str, Field(pattern="^[a-z0-9-]{1,63}$")]
PeriodSeconds = Annotated[int, Field(ge=MIN_SECONDS, le=MAX_SECONDS, description="The period, which ends now")]
Quantile = Annotated[float, Field(gt=0, lt=1, description="Such as 0.99")]
QuestionText = Annotated[str, Field(min_length=1, max_length=MAX_QUESTION_LENGTH, description="In English or Chinese")]
