create table members (
    id     integer primary key,
    email  text not null unique,
    name   text not null
);
create table classes (
    id           integer primary key,
    title        text not null,
    starts_at    timestamp not null,
    places       integer not null,
    price_cents  integer not null
);
create table bookings (
    id         integer primary key,
    member_id  integer not null references members,
    class_id   integer not null references classes,
    status     text not null default 'booked' check (status in ('booked', 'cancelled'))
);
create table credits (
    id          integer primary key,
    booking_id  integer not null references bookings,
    cents       integer not null check (cents > 0),
    note        text not null
);

insert into members values (1, 'noor@example.com', 'Noor Haddad'), (2, 'tom@example.com', 'Tom Weller');
insert into classes values
    (1, 'Bouldering basics', '2026-05-04T18:00:00Z', 8, 1500),
    (2, 'Lead climbing', '2026-05-07T18:00:00Z', 6, 2400);
insert into bookings (member_id, class_id) values (2, 1), (2, 2);
