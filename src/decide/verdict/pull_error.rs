//! Whether a failed pull can succeed later with nothing changed.

use crate::domain::Image;

/// How registries and runtimes say that an image does not exist, as opposed to being out of reach.
const NO_SUCH_IMAGE: [&str; 5] = [
    "not found",
    "manifest unknown",
    "name unknown",
    "does not exist",
    "no matching manifest",
];
const REFUSED: [&str; 9] = [
    "401",
    "403",
    "unauthorized",
    "forbidden",
    "denied",
    "insufficient_scope",
    "authentication required",
    "authorization failed",
    "no basic auth credentials",
];
/// Some registries word a rate limit as a denial, and a node's own disk may deny a write.
const PASSING: [&str; 13] = [
    "429",
    "500",
    "502",
    "503",
    "504",
    "toomanyrequests",
    "too many requests",
    "rate limit",
    "rate exceeded",
    "quota exceeded",
    "timeout",
    "connection refused",
    "permission denied",
];

pub(super) fn is_lasting(error: &str, image: &Image) -> bool {
    // Whole words only: a port, a tag or a repository may hold any of them.
    let error = error.replace(image.as_str(), "").to_lowercase();
    let words = error
        .split_whitespace()
        .map(|word| word.trim_matches(|c: char| !c.is_alphanumeric()));
    let text = format!(" {} ", Vec::from_iter(words).join(" "));
    let says = |phrase: &&str| text.contains(&format!(" {phrase} "));
    NO_SUCH_IMAGE.iter().any(|phrase| error.contains(phrase))
        || (REFUSED.iter().any(says) && !PASSING.iter().any(says))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_login_lasts_and_an_outage_or_a_rate_limit_does_not() {
        let image = Image::new("reg.example:401/denied:403");
        for (error, lasts) in [
            (
                "failed to authorize: unexpected status: 401 Unauthorized",
                true,
            ),
            ("GET https://reg.example:503/token: 403 Forbidden", true),
            ("denied: requested access to the resource is denied", true),
            ("authorization failed: no basic auth credentials", true),
            (
                "failed to authorize: unexpected status: 503 Service Unavailable",
                false,
            ),
            (
                "failed to authorize: dial tcp 192.0.2.1:443: i/o timeout",
                false,
            ),
            ("429 Too Many Requests", false),
            ("403 Forbidden: denied: Quota exceeded for pulls", false),
            ("mkdir /var/lib/images: permission denied", false),
            (
                "pulling reg.example:401/denied:403: Head https://reg.example:401/v2/denied: EOF",
                false,
            ),
        ] {
            assert_eq!(is_lasting(error, &image), lasts, "{error}");
        }
    }
}
