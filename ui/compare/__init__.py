class CompareTab:
    def __init__(self, page, pool, settings):
        pass
