CREATE TABLE prices (
    catalogue TEXT NOT NULL,
    sku TEXT NOT NULL,
    name TEXT NOT NULL,
    cents BIGINT NOT NULL,
    PRIMARY KEY (catalogue, sku)
);
