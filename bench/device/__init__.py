"""What one device achieves on lasso paths of growing size. It needs no peer and no data."""
