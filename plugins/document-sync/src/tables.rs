//! Describes the mirrored tables, and says which field of a record fills each column.

/// The type of the values in a column.
#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Number,
    Time,
}

/// A column of a mirrored table.
pub struct Column {
    /// The column's usual name in SQL. `SYNC_STATE` knows the column by this name.
    pub name: &'static str,
    /// The name of the record's field that fills the column.
    pub field: &'static str,
    pub kind: Kind,
    /// The value to write when the field is missing, null or empty.
    pub default: Option<&'static str>,
}

/// A table that mirrors one kind of record.
pub struct Table {
    pub name: &'static str,
    /// The columns of the primary key.
    pub keys: &'static [Column],
    /// All the other columns.
    pub columns: &'static [Column],
}

/// Every table whose rows have a state.
pub const MIRRORED: [&Table; 3] = [&CAMPAIGN, &VENDOR, &REPORT];

/// Returns the table that mirrors a collection of documents.
pub fn for_collection(collection: &str) -> Option<&'static Table> {
    match collection {
        "campaigns" => Some(&CAMPAIGN),
        "vendors" => Some(&VENDOR),
        _ => None,
    }
}

const CAMPAIGN: Table = Table {
    name: "CAMPAIGN",
    keys: &[
        text("CAMPAIGN_ID", "campaignId"),
        text("VENDOR_ID", "vendorId"),
    ],
    columns: &[
        text("TYPE", "trafficType"),
        text("PRODUCT", "product"),
        Column {
            default: Some("QW"),
            ..text("CBRAND", "brand")
        },
        text("COST_TYPE", "costType"),
        text("PIXEL", "pixel"),
        text("STATUS", "status"),
        Column {
            kind: Kind::Number,
            ..text("MARGIN", "margin")
        },
        text("TIER", "tier"),
        time("CREATE_DTG", "createdDate"),
        time("UPDATE_DTG", "updatedDate"),
    ],
};

const VENDOR: Table = Table {
    name: "VENDOR",
    keys: &[text("VENDOR_ID", "vendorId")],
    columns: &[
        text("NAME", "name"),
        text("STATUS", "status"),
        time("CREATE_DTG", "createdDate"),
        time("UPDATE_DTG", "updatedDate"),
    ],
};

/// The table that holds the latest status of each report.
pub const REPORT: Table = Table {
    name: "REPORT",
    keys: &[text("REPORT_ID", "reportId")],
    columns: &[
        text("STATUS", "status"),
        time("STATUS_DTG", "timestamp"),
        REPORT_TYPE,
        REPORT_PARAMETERS,
    ],
};

/// The columns of [`REPORT`] that are filled from an event's `metadata`.
pub const REPORT_METADATA_COLUMNS: &[Column] = &[REPORT_TYPE, REPORT_PARAMETERS];

const REPORT_TYPE: Column = text("REPORT_TYPE", "reportType");
const REPORT_PARAMETERS: Column = text("PARAMETERS", "parameters");

const fn text(name: &'static str, field: &'static str) -> Column {
    Column {
        name,
        field,
        kind: Kind::Text,
        default: None,
    }
}

const fn time(name: &'static str, field: &'static str) -> Column {
    Column {
        kind: Kind::Time,
        ..text(name, field)
    }
}
