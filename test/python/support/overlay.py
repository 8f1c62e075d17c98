"""Stands in for a driver's library, or for a device, in a few of its answers."""


class Overlay:
    """An object with some of its attributes replaced."""

    def __init__(self, base, **attributes):
        vars(self).update(attributes, _base=base)

    def __getattr__(self, name):
        return getattr(self._base, name)
