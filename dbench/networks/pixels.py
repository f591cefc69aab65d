from dbench.datasets.torch_rows import to_unit_range as to_unit_range
