"""The Streamlit app. It reads the store and never loads a model."""

READ_ONLY_VARIABLE = "TWINLENS_READ_ONLY"
