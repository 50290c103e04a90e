"""Each edit of a selected feature against the spread of its controls."""

import streamlit as st

from dashboard.figures.causal import ALL_COMPARISONS, BY_CONCEPT, EACH_EDIT
from dashboard.widgets import choose, show
from store.findings import POLICY_WORDS

MODES = {"ablate": "Ablate", "scale": "Double"}

st.title("Causal tests")
left, right = st.columns(2)
with left:
    mode = choose("Edit", list(MODES), "mode", MODES.__getitem__)
with right:
    policy = choose("Token", list(POLICY_WORDS), "policy", lambda name: POLICY_WORDS[name].capitalize())
scope = {"policy": policy, "null_kind": "isotropic"}
if not show(EACH_EDIT, mode=mode, **scope).is_empty():
    show(ALL_COMPARISONS, **scope)
    show(BY_CONCEPT, **scope)
