"""What `deploy` sends to a Hugging Face Space, and how."""
