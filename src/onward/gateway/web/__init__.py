"""The page that shows sessions in a browser."""
