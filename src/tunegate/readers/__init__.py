"""Server logs and result files, as the engines and their benchmark clients write them."""
