//! The address of a SQL Server, in any of the forms that its users already have.
//!
//! | From | Form |
//! | --- | --- |
//! | .NET, ODBC | `Server=tcp:host,1433;Database=db;User Id=me;Password=secret` |
//! | JDBC, Prisma | `jdbc:sqlserver://host:1433;databaseName=db;user=me;password=secret` |
//! | Go, and others | `sqlserver://me:secret@host:1433/db?encrypt=true` |
//!
//! The driver has parsers for the first two, but they pass over a keyword that they do not know.
//! A request for Windows authentication would then become a login with an empty user.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use super::{Secret, item::Item};

const HINT: &str = "write Server=host,1433;Database=name;User Id=user;Password=password, or \
                    sqlserver://user:password@host:1433/name";

/// The keywords that give the server's address.
const SERVER_KEYWORDS: &[&str] = &["server", "datasource", "address", "addr"];

/// The keywords that tune a client library, and mean nothing to this one. They are in the form
/// that [`normalise`] gives.
const IGNORED_KEYWORDS: &[&str] = &[
    "driver",
    "provider",
    "persistsecurityinfo",
    "multipleactiveresultsets",
    "connectiontimeout",
    "connecttimeout",
    "logintimeout",
    "timeout",
    "commandtimeout",
    "requesttimeout",
    "connectretrycount",
    "connectretryinterval",
    "pooling",
    "minpoolsize",
    "maxpoolsize",
    "connectionlifetime",
    "loadbalancetimeout",
    "enlist",
    "packetsize",
    "workstationid",
    "applicationname",
    "appname",
    "app",
];

/// How to reach a SQL Server, and how to log in to it.
#[derive(Clone, Debug, PartialEq)]
pub struct SqlServerUrl {
    pub host: String,
    pub port: Option<u16>,
    /// A named instance, whose port the SQL Server Browser knows.
    pub instance: Option<String>,
    pub database: String,
    pub user: String,
    pub password: Secret,
    pub encryption: Encryption,
    pub trusts_any_certificate: bool,
    pub name_in_certificate: Option<String>,
    pub is_read_only: bool,
    pub tries_all_addresses: bool,
}

/// The values of the keyword `Encrypt`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encryption {
    /// Only the login is encrypted, unless the server insists on more.
    Optional,
    Mandatory,
    /// TLS starts before the first byte of the protocol.
    Strict,
}

/// The values of a connection string, by their normalised keywords.
struct Keywords(BTreeMap<String, String>);

impl SqlServerUrl {
    /// Returns whether the text is meant for SQL Server, even if it has mistakes.
    pub(super) fn is_meant(written: &str) -> bool {
        let is_address = |keyword: &str| SERVER_KEYWORDS.contains(&&*normalise(keyword));
        let mut pairs = written.split(';').filter_map(|pair| pair.split_once('='));
        let is_another_url = written.starts_with("sqlite:") || written.starts_with("postgres");
        without_scheme(written).is_some()
            || !is_another_url && pairs.any(|(keyword, _)| is_address(keyword))
    }

    pub(super) fn read(item: &Item) -> Option<Self> {
        match Self::parse(item.text()?.trim()) {
            Ok(url) => Some(url),
            Err(why) => item.refuse(format!("cannot be used: {why}"), HINT),
        }
    }

    /// An error quotes no value, because a mistake could have put the password anywhere.
    fn parse(written: &str) -> Result<Self, String> {
        let mut keywords = match without_scheme(written) {
            None => Keywords::split(written, normalise(written).starts_with("driver="))?,
            Some(rest) => match rest.split_once(';') {
                Some((address, pairs)) if is_host_and_port(address) => {
                    let server = address.replace(':', ",");
                    Keywords::split(&format!("server={server};{pairs}"), true)?
                }
                _ => Keywords::from_url(rest)?,
            },
        };
        keywords.refuse_other_logins()?;
        let server = keywords.require("Server", SERVER_KEYWORDS)?;
        let (host, instance, port) = parse_server(&server)?;
        let intent = keywords.take(&["applicationintent"]).unwrap_or_default();
        let url = Self {
            host,
            port,
            instance: instance
                .or(keywords.take(&["instancename"]))
                .filter(|_| port.is_none()),
            database: keywords
                .require("Database", &["database", "initialcatalog", "databasename"])?,
            user: keywords.require("User Id", &["userid", "uid", "user", "username"])?,
            password: Secret::new(keywords.require("Password", &["password", "pwd"])?),
            encryption: keywords.encryption()?,
            trusts_any_certificate: keywords.flag("trustservercertificate")?,
            // JDBC strings from Azure have a pattern here, which stands for the host itself.
            name_in_certificate: keywords
                .take(&["hostnameincertificate"])
                .filter(|name| !name.starts_with('*')),
            is_read_only: intent.eq_ignore_ascii_case("readonly"),
            tries_all_addresses: keywords.flag("multisubnetfailover")?,
        };
        keywords.refuse_the_rest()?;
        Ok(url)
    }
}

fn without_scheme(written: &str) -> Option<&str> {
    let (scheme, rest) = written.trim().split_once("://")?;
    let schemes = ["sqlserver", "jdbc:sqlserver", "mssql"];
    schemes.contains(&&*scheme.to_lowercase()).then_some(rest)
}

/// Tells JDBC's `host:port;` from the start of a URL whose password has a semicolon.
fn is_host_and_port(address: &str) -> bool {
    let port = address.split_once(':').map(|(_, port)| port.parse::<u16>());
    !address.contains(['@', '/']) && port.is_none_or(|port| port.is_ok())
}

/// Makes `Trust Server Certificate`, `trust_server_certificate` and the like the same keyword.
fn normalise(keyword: &str) -> String {
    keyword
        .to_lowercase()
        .replace([' ', '_', '\t', '\r', '\n'], "")
}

/// Splits `tcp:host\instance,port`, of which only the host is needed.
fn parse_server(server: &str) -> Result<(String, Option<String>, Option<u16>), String> {
    let address = server.strip_prefix("tcp:").unwrap_or(server);
    let (name, port) = match address.split_once(',') {
        Some((name, port)) => {
            let port = port
                .trim()
                .parse()
                .map_err(|_| "its port is not a number")?;
            (name.trim(), Some(port))
        }
        None => (address, None),
    };
    let (host, instance) = match name.split_once('\\') {
        Some((host, instance)) => (host, Some(instance.to_owned())),
        None => (name, None),
    };
    let host = match &*host.to_lowercase() {
        "." | "(local)" => "localhost",
        "" | "(localdb)" => return Err("its Server is not one that TCP can reach".to_owned()),
        _ if host.matches(':').count() == 1 => {
            return Err("its Server has a colon; write host,port for a port".to_owned());
        }
        _ => host,
    };
    Ok((host.to_owned(), instance, port))
}

impl Keywords {
    /// Splits `keyword=value;…`. A value may be in quotes, or in braces if `has_braces`. Inside
    /// them, the closing character is written twice.
    fn split(mut rest: &str, has_braces: bool) -> Result<Self, String> {
        let mut keywords = BTreeMap::new();
        loop {
            rest = rest.trim_start_matches(|c: char| c == ';' || c.is_whitespace());
            if rest.is_empty() {
                return Ok(Self(keywords));
            }
            let pair = rest
                .split_once('=')
                .filter(|(keyword, _)| !keyword.contains(';'));
            let (keyword, after) =
                pair.ok_or("a part of it has no =; a value that has a ; must be in quotes")?;
            let after = after.trim_start();
            let value;
            (value, rest) = match after.chars().next() {
                Some(quote @ ('"' | '\'')) => read_quoted(&after[1..], quote)?,
                Some('{') if has_braces => read_quoted(&after[1..], '}')?,
                _ => {
                    let (value, rest) = after.split_once(';').unwrap_or((after, ""));
                    (value.trim_end().to_owned(), rest)
                }
            };
            keywords.insert(normalise(keyword), value);
        }
    }

    /// Reads what follows the scheme of a URL. The path names the database, unless the query does.
    /// It then names an instance.
    fn from_url(rest: &str) -> Result<Self, String> {
        let not_a_url = "it is not a URL; percent-encode any @ : / ? # in the password";
        let url = url::Url::parse(&format!("sqlserver://{rest}")).map_err(|_| not_a_url)?;
        if url.fragment().is_some() || url.path().contains('@') {
            return Err(not_a_url.to_owned());
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut server = decode(url.host_str().unwrap_or_default());
        server.extend(url.port().map(|port| format!(",{port}")));
        let mut keywords = BTreeMap::from([("server".to_owned(), server)]);
        for (keyword, value) in url.query_pairs() {
            keywords.insert(normalise(&keyword), value.into_owned());
        }
        let has_database = keywords.contains_key("database");
        for (keyword, value) in [
            ("user", url.username()),
            ("password", url.password().unwrap_or_default()),
            (
                if has_database {
                    "instancename"
                } else {
                    "database"
                },
                url.path().trim_matches('/'),
            ),
        ] {
            if !value.is_empty() {
                keywords.insert(keyword.to_owned(), decode(value));
            }
        }
        Ok(Self(keywords))
    }

    /// Removes every one of these synonyms, and returns the value of the first that has one.
    fn take(&mut self, synonyms: &[&str]) -> Option<String> {
        let values: Vec<_> = synonyms
            .iter()
            .filter_map(|one| self.0.remove(*one))
            .collect();
        values.into_iter().find(|value| !value.is_empty())
    }

    fn require(&mut self, name: &str, synonyms: &[&str]) -> Result<String, String> {
        self.take(synonyms).ok_or(format!("it has no {name}"))
    }

    fn flag(&mut self, keyword: &str) -> Result<bool, String> {
        match self
            .take(&[keyword])
            .map(|value| value.to_lowercase())
            .as_deref()
        {
            Some("true" | "yes" | "sspi") => Ok(true),
            Some("false" | "no") | None => Ok(false),
            Some(_) => Err(format!("its {keyword} is neither true nor false")),
        }
    }

    fn encryption(&mut self) -> Result<Encryption, String> {
        match self
            .take(&["encrypt"])
            .map(|value| value.to_lowercase())
            .as_deref()
        {
            Some("true" | "yes" | "mandatory") | None => Ok(Encryption::Mandatory),
            Some("false" | "no" | "optional") => Ok(Encryption::Optional),
            Some("strict") => Ok(Encryption::Strict),
            Some(_) => Err("its Encrypt is not true, false or strict".to_owned()),
        }
    }

    fn refuse_other_logins(&mut self) -> Result<(), String> {
        let is_integrated = self.flag("integratedsecurity")? | self.flag("trustedconnection")?;
        let method = self.take(&["authentication"]);
        if is_integrated || method.is_some_and(|method| normalise(&method) != "sqlpassword") {
            let why = "it asks for a Windows or Entra ID login, and only a SQL login with a \
                       password is supported";
            return Err(why.to_owned());
        }
        Ok(())
    }

    /// The name of an unknown keyword is quoted only if it resembles a known one, because it could
    /// be the end of a password that has a semicolon.
    fn refuse_the_rest(mut self) -> Result<(), String> {
        self.take(IGNORED_KEYWORDS);
        let Some(unknown) = self.0.keys().next() else {
            return Ok(());
        };
        let known = [
            "encrypt",
            "trustservercertificate",
            "hostnameincertificate",
            "failoverpartner",
        ];
        let mut known = known.iter().chain(IGNORED_KEYWORDS);
        Err(
            if known.any(|known| strsim::levenshtein(known, unknown) <= 2) {
                format!("its keyword {unknown} is misspelt or not supported")
            } else {
                "it has a keyword that is not supported, or a value with a ; and no quotes"
                    .to_owned()
            },
        )
    }
}

/// Returns the value up to the closing character, and the text after that.
fn read_quoted(text: &str, closing: char) -> Result<(String, &str), String> {
    let mut value = String::new();
    let mut rest = text;
    loop {
        let (part, after) = rest
            .split_once(closing)
            .ok_or("a quote in it is never closed")?;
        value += part;
        match after.strip_prefix(closing) {
            Some(after) => {
                value.push(closing);
                rest = after;
            }
            None => return Ok((value, after)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_common_form_gives_the_same_settings() {
        let expected = SqlServerUrl {
            host: "db.example.com".to_owned(),
            port: Some(1444),
            instance: None,
            database: "sales".to_owned(),
            user: "me".to_owned(),
            password: Secret::new("p;ż='}@1".to_owned()),
            encryption: Encryption::Mandatory,
            trusts_any_certificate: false,
            name_in_certificate: None,
            is_read_only: false,
            tries_all_addresses: false,
        };
        for written in [
            "Server=tcp:db.example.com,1444;Initial Catalog=sales;Persist Security Info=False;\
             User ID=me;Password=\"p;ż='}@1\";MultipleActiveResultSets=False;Encrypt=True;\
             TrustServerCertificate=False;Connection Timeout=30;",
            "Data Source = db.example.com\\OTHER, 1444 ;\n Database=sales; UID=me; \
             PWD='p;ż=''}@1'; Encrypt=Mandatory; Trust Server Certificate=no; \
             Integrated Security=false; Authentication=Sql Password",
            "Driver={ODBC Driver 18 for SQL Server};Server=tcp:db.example.com,1444;\
             Database=sales;Uid=me;Pwd={p;ż='}}@1};Encrypt=yes",
            "jdbc:sqlserver://db.example.com:1444;databaseName=sales;user=me;\
             password={p;ż='}}@1};hostNameInCertificate=*.example.com;loginTimeout=30;",
            "sqlserver://me:p%3B%C5%BC='%7D%401@db.example.com:1444/sales",
            "sqlserver://me:p;ż='}%401@db.example.com:1444?database=sales&encrypt=true",
        ] {
            assert!(SqlServerUrl::is_meant(written), "{written}");
            assert_eq!(
                SqlServerUrl::parse(written).as_ref(),
                Ok(&expected),
                "{written}"
            );
        }
        let named = SqlServerUrl::parse(r"Server=.\EXPRESS;Database=d;User=u;Password={a=b}");
        let named = named.unwrap();
        assert_eq!(
            (&*named.host, named.instance.as_deref()),
            ("localhost", Some("EXPRESS"))
        );
        assert_eq!(named.password.expose(), "{a=b}");
        assert!(!SqlServerUrl::is_meant("postgres://host/db?server=1"));
    }

    #[test]
    fn a_mistake_is_named_and_the_password_is_not() {
        for (written, words) in [
            (
                "Server=h;Database=d;Integrated Security=SSPI",
                "only a SQL login",
            ),
            (
                "Server=h;Database=d;Authentication=Active Directory Default",
                "only a SQL login",
            ),
            ("Server=h;User=u;Password=hunter2", "no Database"),
            (
                "Server=h:1433;Database=d;User=u;Password=hunter2",
                "write host,port",
            ),
            (
                "Server=h;Database=d;User=u;Password=a;hunter2",
                "must be in quotes",
            ),
            (
                "Server=h;Database=d;User=u;Password=a;hunter2=b",
                "a value with a ;",
            ),
            (
                "Server=h;Database=d;User=u;Password='hunter2",
                "never closed",
            ),
            (
                "Server=h;Database=d;User=u;Password=hunter2;Encript=no",
                "encript is misspelt",
            ),
            ("sqlserver://u:a/hunter2@h/d", "percent-encode"),
        ] {
            let error = SqlServerUrl::parse(written).unwrap_err();
            assert!(
                error.contains(words) && !error.contains("hunter2"),
                "{written}: {error}"
            );
        }
    }
}
