"""The Streamlit app. It reads the store and never loads a model."""
