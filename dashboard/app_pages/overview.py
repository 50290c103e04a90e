"""The run's answer to the one question, and the evidence in brief."""

import streamlit as st

from dashboard.context import current_reader
from dashboard.figures.causal import BY_CONCEPT, HEADLINE, NO_TASKS
from dashboard.marks import escaped
from dashboard.widgets import say_why_empty, show
from store.findings import PRIMARY_POLICY, answer, prediction

st.title("Overview")
st.header("Do the features that predict a concept also drive behaviour here?", anchor=False)
reader = current_reader()
if verdict := answer(reader):
    st.container(border=True).markdown(f"**{escaped(verdict)}**")
else:
    say_why_empty(NO_TASKS)
if predicted := prediction(reader):
    st.markdown(escaped(predicted))
if verdict:
    show(HEADLINE)
    show(BY_CONCEPT, policy=PRIMARY_POLICY, null_kind="isotropic")
