"""Why a model is not compiled."""


class Refusal(Exception):
    """`reason` is a clause, such as "attention sees later tokens". `where` is a file and line of the model's code."""

    def __init__(self, reason: str, where: str = "") -> None:
        super().__init__(reason, where)
        self.reason, self.where = reason, where

    def __str__(self) -> str:
        return f"{self.reason} ({self.where})" if self.where else self.reason


class TooShort(Refusal):
    """A longer recording might show a pattern where this one shows none."""


class Mismatch(TooShort):
    """The program and the model disagree."""
