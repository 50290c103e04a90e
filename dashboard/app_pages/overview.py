"""The run's verdicts, what to check before trusting them, and the evidence in brief."""

import streamlit as st

from dashboard.components.context import current_run, query
from dashboard.components.notices import said, warn
from dashboard.components.widgets import say_why_empty, show
from dashboard.figures.causal import HEADLINE
from dashboard.figures.marks import escaped
from dashboard.figures.verdicts import VERDICTS
from store.findings import evidence as evidence_findings
from store.findings import feature_warnings, hypotheses, pairs
from store.findings import lens as lens_findings
from store.findings import two_lenses as two_lenses_findings
from store.findings.summary import answer, prediction

st.title("Overview")
verdicts, pooled, predicted = said(evidence_findings.verdicts), said(answer), said(prediction)
lens_results = said(lens_findings.sentences) + said(two_lenses_findings.sentences)
tests, here = said(hypotheses.sentences), {"run": current_run().name}

if tests:
    st.header("Do your hypotheses hold?", anchor=False)
    st.container(border=True).markdown("\n\n".join(map(escaped, tests[:5])))
    warn(hypotheses.warnings)
    more = f"all {len(tests)}, and " * (len(tests) > 5)
    st.page_link("app_pages/tests.py", label=f"Tests: {more}the effect on each task →", query_params=here)
elif live_tests := len(query("FROM live_test_verdicts")):
    st.page_link("app_pages/tests.py", label=f"Tests: {live_tests} live test(s) →", query_params=here)
if carried := said(pairs.sentences):
    st.header("What carries the difference between your pairs?", anchor=False)
    st.container(border=True).markdown("\n\n".join(map(escaped, carried)))
    warn(pairs.warnings)
    st.page_link("app_pages/pairs.py", label="Pairs: the map, the curves and the graph →", query_params=here)
if verdicts or pooled or predicted:
    st.header("Do the features that predict a concept also drive behaviour?", anchor=False)
    if verdicts:
        st.container(border=True).markdown(f"**{escaped(verdicts)}**")
    elif not pooled:
        say_why_empty("Nothing has been edited. The causal test needs a [causal] section in the study.")
    st.markdown(escaped(" ".join(text for text in (pooled, predicted) if text)))
warn(feature_warnings.warnings)
if verdicts:
    show(VERDICTS)
if pooled:
    show(HEADLINE)
    st.page_link(
        "app_pages/evidence.py", label="Evidence: harder nulls, baselines and the whole dictionary →"
    )
if lens_results:
    st.header("Does the lens show what the model works out on the way?", anchor=False)
    st.container(border=True).markdown("\n\n".join(map(escaped, lens_results)))
if not (tests or carried or verdicts or pooled or predicted or lens_results):
    say_why_empty("This run has no results on features, and none on a lens's items.")
warn(lens_findings.warnings)
