"""What a crash or a careless edit does to a text."""

import re

_VALUES = ("null", "[]", "{}", "true", "-1", "1e30", '""', '"?"', '[{"a": []}]', '"../.."')


def damaged(text, rng):
    rows, cut = text.split("\n"), rng.randrange(len(text))
    values = list(re.finditer(r'(?<=": )(?:"[^"]*"|\w+|\[[^][{}]*\])', text))
    if values and rng.random() < 0.7:
        value = rng.choice(values)
        return text[: value.start()] + rng.choice(_VALUES) + text[value.end() :]
    lost, repeated = text[:cut] + text[cut + 9 :], "\n".join([*rows, rng.choice(rows)])
    return rng.choice([text[:cut], lost, repeated, "\n".join(rng.sample(rows, len(rows)))])
