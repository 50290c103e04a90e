"""One script for each page. `dashboard.app` lists them, and Streamlit runs them."""
