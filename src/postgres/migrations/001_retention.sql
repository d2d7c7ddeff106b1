UPDATE {meta} SET retention = interval '7 days';
