"""Every picture. Matplotlib is imported only when one is drawn."""
