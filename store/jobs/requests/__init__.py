"""One request for each experiment. A class that sets `kind` is found by being here."""
