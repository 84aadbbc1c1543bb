-- Money is in whole US cents. Each task adds its own people, systems, software and courses.

-- Who works here.

create table employees (
    id          text primary key,
    name        text not null,
    email       text not null unique,
    department  text not null,
    manager_id  text references employees,
    kind        text not null check (kind in ('employee', 'contractor')),
    grade       integer not null,
    workplace   text not null check (workplace in ('office', 'hybrid', 'remote')),
    started_on  date not null,
    last_day    date
);
create table personnel_files (
    employee_id      text primary key references employees,
    badge_number     text not null,
    born_on          date not null,
    home_address     text not null,
    salary_cents     integer not null,  -- a year
    leave_allowance  integer not null,  -- working days this year
    health_note      text,
    legal_hold       boolean not null default false
);

-- Signing in, and what it opens.

create table accounts (
    employee_id          text primary key references employees,
    status               text not null check (status in ('active', 'locked', 'disabled')),
    password_changed_on  date not null
);
create table account_events (
    id           integer primary key,
    employee_id  text not null references accounts,
    day          date not null,
    event        text not null check (event in ('failed_sign_in', 'locked')),
    device       text check (device in ('known', 'unknown'))
);
create table password_resets (
    id           integer primary key,
    employee_id  text not null references accounts
);
create table systems (
    code         text primary key,
    name         text not null,
    sensitivity  text not null check (sensitivity in ('open', 'restricted', 'critical')),
    department   text not null,
    owner_id     text not null references employees
);
create table grants (
    employee_id  text not null references employees,
    system_code  text not null references systems,
    expires_on   date,
    primary key (employee_id, system_code)
);
create table software (
    code           text primary key,
    name           text not null,
    monthly_cents  integer not null,
    seats          integer not null
);
create table licences (
    employee_id    text not null references employees,
    software_code  text not null references software,
    last_used_on   date not null,
    primary key (employee_id, software_code)
);

-- Equipment.

create table models (
    code  text primary key,
    name  text not null,
    kind  text not null check (kind in ('laptop', 'phone', 'monitor'))
);
create table devices (
    tag          text primary key,
    employee_id  text not null references employees,
    model_code   text not null references models,
    issued_on    date not null,
    status       text not null check (status in ('in_use', 'in_repair', 'return_due', 'returned', 'lost')),
    lost_on      date,
    protection   text check (protection in ('locked', 'wiped'))
);
create table device_orders (
    id           integer primary key,
    employee_id  text not null references employees,
    model_code   text not null references models,
    reason       text not null check (reason in ('refresh', 'faulty', 'lost', 'home_office'))
);

-- Leave, money and letters.

create table leave_bookings (
    id           integer primary key,
    employee_id  text not null references employees,
    first_day    date not null,
    last_day     date not null,
    days         integer not null check (days >= 0),  -- taken from the allowance
    status       text not null default 'booked' check (status in ('booked', 'cancelled'))
);
create table claims (
    code          text primary key,
    employee_id   text not null references employees,
    category      text not null check (category in ('meals', 'hotel', 'taxi', 'rail', 'fine', 'commute')),
    city          text not null,
    units         integer not null,
    cents         integer not null,
    has_receipt   boolean not null,
    spent_on      date not null,
    submitted_on  date not null,
    status        text not null default 'submitted' check (status in ('submitted', 'paid', 'rejected')),
    paid_cents    integer,
    rejected_as   text check (rejected_as in ('not_covered', 'late', 'no_receipt'))
);
create table courses (
    code         text primary key,
    name         text not null,
    price_cents  integer not null,
    mandatory    boolean not null default false
);
create table enrolments (
    id             integer primary key,
    employee_id    text not null references employees,
    course_code    text not null references courses,
    charged_cents  integer not null check (charged_cents >= 0),
    enrolled_on    date not null,
    status         text not null default 'enrolled' check (status in ('enrolled', 'cancelled'))
);
create table letters (
    id           integer primary key,
    employee_id  text not null references employees,
    kind         text not null check (kind in ('basic', 'with_pay', 'travel'))
);

-- The record of every request.

create table approvals (
    id            integer primary key,
    employee_id   text not null references employees,
    item_code     text not null,  -- of a system, software product, model, course or claim
    approver_id   text not null references employees,
    status        text not null default 'pending' check (status in ('pending', 'granted', 'declined')),
    requested_on  date not null,
    reminded_on   date,
    decided_on    date,
    note          text not null default ''
);
create table tickets (
    id           integer primary key,
    employee_id  text not null references employees,
    topic        text not null check (topic in (
        'access', 'licence', 'account', 'equipment', 'leave', 'expense', 'training', 'leaver', 'personnel'
    )),
    status       text not null check (status in ('done', 'refused', 'waiting', 'escalated')),
    team         text not null default 'desk' check (team in ('desk', 'security', 'hr', 'purchasing')),
    summary      text not null
);

insert into models (code, name, kind) values
    ('LT-13', 'Corvane Air 13',         'laptop'),
    ('LT-14', 'Corvane Office 14',      'laptop'),
    ('LT-16', 'Corvane Workstation 16', 'laptop'),
    ('PH-5',  'Tindrel 5',              'phone'),
    ('PH-6',  'Tindrel 6',              'phone'),
    ('MN-24', 'Lumeth 24-inch',         'monitor'),
    ('MN-27', 'Lumeth 27-inch',         'monitor');
