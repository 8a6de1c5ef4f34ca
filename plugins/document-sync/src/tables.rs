//! Which field of a record goes to which column.

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Number,
    Time,
}

pub struct Column {
    pub name: &'static str,
    pub field: &'static str,
    pub kind: Kind,
    /// For when the field is missing, null or empty.
    pub default: Option<&'static str>,
}

pub struct Table {
    pub name: &'static str,
    pub keys: &'static [Column],
    pub columns: &'static [Column],
}

pub const COLLECTIONS: [(&str, Table); 2] = [("campaigns", CAMPAIGN), ("vendors", VENDOR)];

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

pub const REPORT: Table = Table {
    name: "REPORT",
    keys: &[text("REPORT_ID", "reportId")],
    columns: &[
        text("STATUS", "status"),
        time("STATUS_DTG", "timestamp"),
        text("REPORT_TYPE", "reportType"),
        text("PARAMETERS", "parameters"),
    ],
};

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
