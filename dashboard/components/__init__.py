"""The parts of pages that call Streamlit."""
