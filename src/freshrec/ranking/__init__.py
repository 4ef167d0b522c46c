"""The read-time merge and filters, in numpy alone. The reader and the Python API both run it.

A worker publishes, for its own numbering of items:

- a `view.View`: the `catalogue.Catalogue` (ids, titles, tags) and `view.Shared` (current scores);
- `view.ItemFactors`, which belong to one generation of the rating model;
- a `records.Profile` for each user and a `records.ItemRecord` for each item.

To answer a `query.Query`, gather its `query.Evidence` (`lists.wanted_items` says which item
records), then call a function of `lists`. `documents` holds the public JSON formats.
"""
