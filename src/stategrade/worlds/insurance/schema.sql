-- Money is in whole US cents. A premium is the amount on each 30-day bill.

-- Public registers, which the desk can only read.

create table licenses (
    number   text primary key,
    name     text not null,
    born_on  date not null,
    status   text not null default 'valid' check (status in ('valid', 'expired', 'suspended')),
    points   integer not null default 0
);
create table registrations (
    vin           text primary key,
    model         text not null,
    model_year    integer not null,
    color         text not null,
    rating_group  text not null check (rating_group in ('A', 'B', 'C')),
    value_cents   integer not null,
    title         text not null default 'clean' check (title in ('clean', 'salvage')),
    lender        text
);

-- Who and what is insured.

create table customers (
    id       integer primary key,
    name     text not null,
    born_on  date not null,
    county   text not null,
    tier     text not null check (tier in ('bronze', 'silver', 'gold'))
);
create table policies (
    number            text primary key,
    customer_id       integer not null references customers,
    status            text not null default 'active' check (status in ('active', 'lapsed', 'cancelled')),
    started_on        date not null,
    ended_on          date,
    deductible_cents  integer not null
);
create table drivers (
    id              integer primary key,
    policy_number   text not null references policies,
    license_number  text not null references licenses,
    status          text not null default 'listed' check (status in ('listed', 'removed')),
    premium_cents   integer not null check (premium_cents >= 0)
);
create table vehicles (
    id             integer primary key,
    policy_number  text not null references policies,
    vin            text not null unique references registrations,
    cover          text not null check (cover in ('liability', 'partial', 'full')),
    premium_cents  integer not null check (premium_cents > 0),
    insured_since  date not null
);

-- Billing.

create table bills (
    id              integer primary key,
    policy_number   text not null references policies,
    covers_from     date not null,  -- also its due date, until that is extended
    covers_to       date not null,
    due_on          date not null,
    cents           integer not null,
    late_fee_cents  integer not null default 0,
    fee_waived_on   date,
    status          text not null check (status in ('unpaid', 'paid', 'void'))
);
create table extensions (
    id          integer primary key,
    bill_id     integer not null references bills,
    kind        text not null check (kind in ('standard', 'relief')),
    days        integer not null check (days > 0),
    granted_on  date not null
);
create table cards (
    id           integer primary key,
    customer_id  integer not null references customers,
    label        text not null,
    expires_on   date not null
);
create table payments (
    id       integer primary key,
    bill_id  integer not null references bills,
    card_id  integer not null references cards,
    cents    integer not null
);
create table refunds (
    id             integer primary key,
    policy_number  text not null references policies,
    cents          integer not null check (cents > 0)
);

-- Claims.

create table claims (
    id                integer primary key,
    vehicle_id        integer not null references vehicles,
    driver_id         integer references drivers,
    kind              text not null check (kind in ('collision', 'theft', 'weather', 'glass')),
    incident_on       date not null,
    deductible_cents  integer not null check (deductible_cents >= 0),
    description       text not null,
    status            text not null default 'open'
                      check (status in ('open', 'investigation', 'approved', 'paid', 'declined')),
    -- An assessor fills in the rest.
    assessed_cents    integer,
    towing_cents      integer not null default 0,
    repair_days       integer,
    total_loss        boolean not null default false
);
create table payouts (
    id        integer primary key,
    claim_id  integer not null references claims,
    payee     text not null check (payee in ('policyholder', 'lender')),
    cents     integer not null check (cents > 0)
);
create table rental_branches (
    id      integer primary key,
    name    text not null,
    county  text not null
);
create table rentals (
    id         integer primary key,
    claim_id   integer not null references claims,
    branch_id  integer not null references rental_branches,
    days       integer not null check (days > 0)
);

-- What was passed on, and the record of every request.

create table referrals (
    id             integer primary key,
    policy_number  text not null references policies,
    reason         text not null,
    status         text not null default 'pending' check (status in ('pending', 'approved', 'declined')),
    note           text not null
);
create table request_log (
    id             integer primary key,
    policy_number  text not null references policies,
    topic          text not null,
    outcome        text not null check (outcome in ('done', 'refused', 'referred')),
    note           text not null
);

-- Each task brings its own customers. Every county has a Station Road.

insert into rental_branches (id, name, county) values
    (1, 'Station Road', 'Corvane'),
    (2, 'Airfield',     'Corvane'),
    (3, 'Station Road', 'Eastmere'),
    (4, 'Harborside',   'Eastmere'),
    (5, 'Station Road', 'Pellam'),
    (6, 'Old Market',   'Pellam');
