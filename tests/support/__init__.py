"""What tests share: tiny models, servers and headers made by hand."""
