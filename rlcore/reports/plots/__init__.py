"""The reports' pictures, as PNG bytes. Import these late: matplotlib takes a second."""
