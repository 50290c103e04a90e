"""A searchable list of features, or, for `?layer=L&feature=F`, all that the run holds on one."""

import streamlit as st

from dashboard.components.feature_choice import feature_in_url, fires, introduce, search_features
from dashboard.components.highlight import show_highlighted
from dashboard.components.notices import warn
from dashboard.components.recompute import show_recomputable
from dashboard.components.widgets import show
from dashboard.figures.features import FEATURE_EFFECTS
from dashboard.figures.firing import CONCEPT_CONTRAST, CONTEXTS, CUES, HISTOGRAM, TOKEN_TRACE
from dashboard.figures.live import LIVE_EFFECTS
from dashboard.figures.two_lenses import FEATURE_READ
from store.findings import conflicts

if (chosen := feature_in_url()) is None:
    st.title("Features")
    warn(conflicts.of_dictionaries)
    search_features()
else:
    introduce(chosen)
    warn(conflicts.of_dictionaries, conflicts.of_lenses)
    if fires(chosen):
        show_highlighted(TOKEN_TRACE, **chosen)
        if not show_highlighted(CONTEXTS, **chosen).is_empty():
            show(HISTOGRAM, **chosen)
        show(CONCEPT_CONTRAST, **chosen)
        show(CUES, **chosen)
    show(FEATURE_READ, **chosen)
    show_recomputable(FEATURE_EFFECTS, **chosen)
    show(LIVE_EFFECTS, **chosen)
