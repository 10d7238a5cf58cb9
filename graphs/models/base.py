from pydantic import BaseModel, ConfigDict


class Model(BaseModel):
    # Deferring validator construction shortens the start-up of commands that use few types.
    model_config = ConfigDict(frozen=True, defer_build=True, extra="forbid")
