//! What an array's attributes say about its stored values, by the CF conventions that netCDF and xarray follow.

use half::{bf16, f16};
use serde_json::Value as Json;

use crate::formats::scalar::{DAY, MICROSECOND, SECOND, Scalar};
use crate::value::{Cell, Time, ValueKind};

/// The attributes that [`Encoding::of`] looks at.
#[cfg(feature = "hdf5")]
pub(crate) const KEYS: [&str; 8] =
    ["scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "dtype", "units", "calendar"];

/// A stored value that stands for none.
#[derive(PartialEq)]
enum Marker {
    Int(i128),
    Float(f64),
    Text(String),
}

/// Times as counts of a unit since an epoch, both in nanoseconds.
#[derive(Clone, Copy)]
struct Clock {
    unit: u64,
    epoch: i128,
}

/// How stored values become the values that their writer meant.
pub(crate) struct Encoding {
    pub(crate) stored: Scalar,
    pub(crate) decoded: Scalar,
    missing: Vec<Marker>,
    /// A factor and an offset.
    scale: Option<(f64, f64)>,
    clock: Option<Clock>,
}

impl Encoding {
    /// `None` if the values mean what they are.
    pub(crate) fn of(scalar: &Scalar, attributes: &serde_json::Map<String, Json>) -> Option<Self> {
        let text = |key: &str| attributes.get(key).and_then(Json::as_str);
        // netCDF stores one value as a list of one.
        let values = |key: &str| match attributes.get(key) {
            Some(Json::Array(values)) => &values[..],
            one => one.map(std::slice::from_ref).unwrap_or_default(),
        };
        let stored = match (scalar, text("_Unsigned")) {
            (Scalar::Int(size), Some("true")) => Scalar::UInt(*size),
            (Scalar::UInt(size), Some("false")) => Scalar::Int(*size),
            _ => scalar.clone(),
        };
        let markers = values("_FillValue").iter().chain(values("missing_value"));
        let missing: Vec<_> = markers.filter_map(|value| Marker::of(value, &stored)).collect();
        let mut encoding = Self { decoded: stored.clone(), stored, missing, scale: None, clock: None };
        if matches!(scalar.kind()?, ValueKind::Int | ValueKind::Float) {
            let number = |key: &str, default: f64| match values(key) {
                [] => Ok(default),
                [one] if one.is_number() => Ok(one.as_f64().unwrap_or(default)),
                _ => Err(format!("{scalar} packed by a {key} that is not one number")),
            };
            let scale = number("scale_factor", 1.0).and_then(|factor| Ok((factor, number("add_offset", 0.0)?)));
            let clock = text("units").map_or(Ok(None), |units| Clock::parse(units, text("calendar")));
            match scale.and_then(|scale| Ok((scale, clock?))) {
                Ok((scale, clock)) => {
                    (encoding.scale, encoding.clock) = (Some(scale).filter(|scale| *scale != (1.0, 0.0)), clock);
                    encoding.decoded = encoding.number_type(text("dtype") == Some("bool"));
                }
                Err(what) => encoding.decoded = Scalar::Other(what),
            }
        }
        (encoding.decoded != *scalar || encoding.scale.is_some() || encoding.has_markers()).then_some(encoding)
    }

    fn number_type(&self, is_bool: bool) -> Scalar {
        let whole = self.scale.is_none() && self.stored.kind() == Some(ValueKind::Int);
        match self.clock {
            // The longest tick that loses nothing gives the widest range.
            Some(Clock { unit, epoch }) if whole => Scalar::Time(gcd(unit, epoch.rem_euclid(unit.into()) as u64)),
            // Times that are stored as floats hold no finer tick over a span of years.
            Some(Clock { unit, .. }) => Scalar::Time(unit.min(MICROSECOND)),
            None if self.scale.is_some() => Scalar::F64,
            None if whole && is_bool => Scalar::Bool,
            None => self.stored.clone(),
        }
    }

    /// Leaves times as counts of their unit.
    pub(crate) fn counting(mut self) -> Self {
        self.missing.push(Marker::Int(i64::MIN.into()));
        Self { clock: None, ..self }
    }

    pub(crate) fn is_scaled(&self) -> bool {
        self.scale.is_some()
    }

    pub(crate) fn has_markers(&self) -> bool {
        !self.missing.is_empty()
    }

    /// The value that `stored` stands for, or `None` if that is a time out of range.
    #[inline]
    pub(crate) fn decode<'a>(&self, stored: Cell<'a>) -> Option<Cell<'a>> {
        if self.missing.iter().any(|marker| marker.is(stored)) {
            return Some(Cell::Null);
        }
        let value = match (stored, self.scale) {
            (Cell::Int(number), Some((factor, offset))) => Cell::Float(number as f64 * factor + offset),
            (Cell::Float(number), Some((factor, offset))) => Cell::Float(number * factor + offset),
            (Cell::Int(number), None) if self.decoded == Scalar::Bool => Cell::Bool(number != 0),
            _ => stored,
        };
        let (Some(Clock { unit, epoch }), Scalar::Time(tick)) = (self.clock, &self.decoded) else { return Some(value) };
        let since = match value {
            Cell::Int(count) if count != i128::from(i64::MIN) => count * i128::from(unit),
            Cell::Float(count) if !count.is_nan() => {
                ((count * (unit / tick) as f64).round() as i128).checked_mul((*tick).into())?
            }
            _ => return Some(Cell::Null),
        };
        Time::from_unix_nanos(since.checked_add(epoch)?).map(Cell::Time)
    }
}

impl Marker {
    /// NaN needs no marker, and a value that `scalar` cannot hold gets none.
    fn of(value: &Json, scalar: &Scalar) -> Option<Self> {
        let float = || value.as_f64().or_else(|| value.as_str()?.parse().ok()).filter(|float: &f64| !float.is_nan());
        let whole = || {
            let exact = value.as_number().and_then(|number| number.as_i128());
            exact.or_else(|| float().filter(|float| float.fract() == 0.0).map(|float| float as i128))
        };
        Some(match scalar {
            Scalar::F16 => Self::Float(f16::from_f64(float()?).to_f64()),
            Scalar::Bf16 => Self::Float(bf16::from_f64(float()?).to_f64()),
            Scalar::F32 => Self::Float((float()? as f32).into()),
            Scalar::F64 => Self::Float(float()?),
            Scalar::Int(_) => Self::Int(whole()?),
            // Under `_Unsigned`, the marker is still written with a sign.
            Scalar::UInt(size) => Self::Int(whole().map(|whole| whole + (i128::from(whole < 0) << (8 * size)))?),
            _ if scalar.kind() == Some(ValueKind::Text) => Self::Text(value.as_str()?.into()),
            _ => return None,
        })
    }

    fn is(&self, cell: Cell<'_>) -> bool {
        match (self, cell) {
            (Self::Int(marker), Cell::Int(value)) => *marker == value,
            (Self::Float(marker), Cell::Float(value)) => *marker == value,
            (Self::Text(marker), Cell::Text(value)) => marker == value,
            _ => false,
        }
    }
}

impl Clock {
    /// Reads units such as `hours since 1900-1-1 06:00`. The error describes times that are no instants.
    fn parse(units: &str, calendar: Option<&str>) -> Result<Option<Self>, String> {
        let dated = |(_, epoch): &(&str, &str)| epoch.trim().starts_with(|c: char| c.is_ascii_digit() || c == '-');
        let Some((unit, epoch)) = units.split_once(" since ").filter(dated) else { return Ok(None) };
        let julian_start = match calendar.unwrap_or("standard").to_ascii_lowercase().as_str() {
            "standard" | "gregorian" => true,
            "proleptic_gregorian" => false,
            other => return Err(format!("time in the calendar {other:.40?}")),
        };
        let unit = match unit.trim().to_ascii_lowercase().as_str() {
            "nanoseconds" | "nanosecond" | "ns" => Some(1),
            "microseconds" | "microsecond" | "us" => Some(MICROSECOND),
            "milliseconds" | "millisecond" | "ms" => Some(1000 * MICROSECOND),
            "seconds" | "second" | "secs" | "sec" | "s" => Some(SECOND),
            "minutes" | "minute" | "mins" | "min" => Some(60 * SECOND),
            "hours" | "hour" | "hrs" | "hr" | "h" => Some(3600 * SECOND),
            "days" | "day" | "d" => Some(DAY),
            _ => None,
        };
        let clock = unit.zip(parse_epoch(epoch, julian_start)).map(|(unit, epoch)| Self { unit, epoch });
        clock.map(Some).ok_or_else(|| format!("time in {units:.60?}"))
    }
}

/// Nanoseconds since 1970. With `julian_start`, a date before the reform of 1582 is of the Julian calendar.
fn parse_epoch(text: &str, julian_start: bool) -> Option<i128> {
    let text = text.trim().trim_end_matches("UTC").trim_end();
    let (date, clock) = text.split_once([' ', 'T']).unwrap_or((text, "00"));
    let mut parts = date.splitn(3, '-').map(|part| part.parse::<u16>().ok().map(i128::from));
    let [year, month, day] = [(); 3].map(|()| parts.next().unwrap_or(Some(1)));
    let (year, month, day, minutes) = (year?, month?, day?, if clock.contains(':') { "" } else { ":00" });
    let nanos = Time::parse(&format!("{year:04}-{month:02}-{day:02} {}{minutes}", clock.trim()))?.unix_nanos();
    let leap_year = year - i128::from(month < 3);
    let julian_lag = if julian_start && (year, month, day) < (1582, 10, 15) {
        leap_year.div_euclid(100) - leap_year.div_euclid(400) - 2
    } else {
        0
    };
    Some(nanos + julian_lag * i128::from(DAY))
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
