"""Watches the calls of an object, or stands in for a few of its answers."""


class Overlay:
    """An object with some of its attributes replaced."""

    def __init__(self, base, **attributes):
        vars(self).update(attributes, _base=base)

    def __getattr__(self, name):
        return getattr(self._base, name)


def calls_of(monkeypatch, owner, name):
    """A list that gains the positional arguments of each call from now on."""
    calls, original = [], getattr(owner, name)

    def note(*arguments, **named):
        calls.append(arguments)
        return original(*arguments, **named)

    monkeypatch.setattr(owner, name, note)
    return calls
