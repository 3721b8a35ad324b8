"""The Playground tab: a text that the model continues, token by token."""


class PlaygroundTab:
    def __init__(self, page: object, pool: object, settings: object) -> None:
        pass
