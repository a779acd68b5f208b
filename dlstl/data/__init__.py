"""Reading images and labels into one table, and turning its rows into batches."""
