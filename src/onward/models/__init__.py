"""What is known of models, and how to reach them."""
