"""Reading models and inputs as users save them."""
