"""Blind battles: drawing two models, hiding their names, votes and ratings. No Gradio here."""
