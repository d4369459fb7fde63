"""Writing summaries and notes: an order goes in, and a draft comes out. Nothing is kept between calls."""
