"""The Dataset type, its cache and downloads, and one file per dataset."""
