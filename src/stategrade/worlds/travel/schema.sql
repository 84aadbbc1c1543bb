-- Money is in whole US cents, and times are in UTC.

-- Who books.

create table customers (
    id     integer primary key,
    name   text not null,
    email  text not null unique,
    tier   text not null check (tier in ('member', 'silver', 'gold'))
);
create table bookings (
    reference    text primary key,
    customer_id  integer not null references customers,
    booked_at    timestamp not null
);

-- Flights.

create table flights (
    id               integer primary key,
    origin           text not null,
    destination      text not null,
    distance_miles   integer not null,
    day              date not null,
    departs          text not null,
    status           text not null check (status in ('scheduled', 'cancelled', 'landed')),
    sold_out         boolean not null default false,
    retimed_minutes  integer not null default 0,  -- how far the airline has moved the departure
    late_minutes     integer not null default 0,  -- on landing
    late_cause       text check (late_cause in ('technical', 'crew', 'weather', 'air_traffic')),
    saver_cents      integer not null,            -- today's prices
    standard_cents   integer not null,
    flex_cents       integer not null
);
create table seats (
    flight_id  integer not null references flights,
    number     text not null,
    position   text not null check (position in ('window', 'middle', 'aisle')),
    zone       text not null check (zone in ('front', 'exit', 'main')),
    primary key (flight_id, number)
);
create table tickets (
    id                integer primary key,
    booking           text not null references bookings,
    flight_id         integer not null references flights,
    passenger         text not null,
    age               integer not null,
    fare              text not null check (fare in ('saver', 'standard', 'flex')),
    paid_cents        integer not null,
    tax_cents         integer not null,  -- a part of paid_cents
    bags              integer not null default 0,
    seat              text,
    name_corrections  integer not null default 0,
    status            text not null default 'issued' check (status in ('issued', 'cancelled')),
    unique (flight_id, seat)
);

-- Hotels.

create table hotels (
    id              integer primary key,
    name            text not null,
    city            text not null,
    nightly_cents   integer not null,  -- today's price
    notice_days     integer not null,
    minimum_nights  integer not null
);
create table full_nights (
    hotel_id  integer not null references hotels,
    night     date not null,
    primary key (hotel_id, night)
);
create table stays (
    id             integer primary key,
    booking        text not null references bookings,
    hotel_id       integer not null references hotels,
    check_in       date not null,
    check_out      date not null,
    rate           text not null check (rate in ('flexible', 'prepaid')),
    nightly_cents  integer not null,  -- as booked
    paid_cents     integer not null,
    status         text not null default 'confirmed' check (status in ('confirmed', 'cancelled'))
);

-- Money and miles that move after the booking is made.

create table charges (
    id       integer primary key,
    booking  text not null references bookings,
    cents    integer not null check (cents > 0),
    reason   text not null check (reason in ('change', 'bags', 'seat', 'name', 'hotel'))
);
create table refunds (
    id       integer primary key,
    booking  text not null references bookings,
    cents    integer not null check (cents > 0),
    reason   text not null check (reason in ('flight', 'hotel'))
);
create table vouchers (
    id          integer primary key,
    booking     text not null references bookings,
    cents       integer not null check (cents > 0),
    reason      text not null check (reason in ('cancellation', 'delay')),
    expires_on  date not null,
    extensions  integer not null default 0
);
create table mile_credits (
    id         integer primary key,
    ticket_id  integer not null references tickets,
    miles      integer not null check (miles > 0)
);

-- The desk's own records.

create table waivers (
    id       integer primary key,
    booking  text not null references bookings,
    ground   text not null check (ground in ('illness', 'bereavement')),
    status   text not null default 'pending' check (status in ('pending', 'granted', 'declined')),
    note     text not null
);
create table cases (
    id       integer primary key,
    booking  text not null references bookings,
    status   text not null check (status in ('open', 'completed', 'no_change', 'referred')),
    team     text not null default 'desk' check (team in ('desk', 'security', 'care', 'finance', 'airline')),
    summary  text not null
);

-- Hotels come in look-alike pairs with different terms.

insert into hotels (id, name, city, nightly_cents, notice_days, minimum_nights) values
    (1, 'Saltmarsh Inn',        'Port Ansel', 14500, 3, 2),
    (2, 'Saltmarsh House',      'Port Ansel', 21000, 7, 3),
    (3, 'Lantern Court Hotel',  'Corvale',    16800, 5, 2),
    (4, 'Lantern Court Suites', 'Corvale',    23900, 4, 3),
    (5, 'Juniper Lodge',        'Velmora',    12600, 7, 2),
    (6, 'Juniper Bay Resort',   'Velmora',    25400, 5, 4);
